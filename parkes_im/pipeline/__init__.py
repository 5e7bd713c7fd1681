"""Stages from block to block, and the loop that streams files through them."""
