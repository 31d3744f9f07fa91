"""Residual binarization (Ghasemzadeh, Samragh and Koushanfar, 2018): layers, and networks made of them."""
