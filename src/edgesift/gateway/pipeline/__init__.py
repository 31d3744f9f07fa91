"""The work done for each frame: decoding, classifying and matching subscriptions."""
