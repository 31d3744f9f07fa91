"""Making networks smaller as they train: grow-and-prune (Dai, Yin and Jha, 2017), and removing channels."""
