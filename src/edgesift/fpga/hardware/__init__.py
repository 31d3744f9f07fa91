"""The accelerator in Amaranth. Each part is a function that adds its logic to a module."""
