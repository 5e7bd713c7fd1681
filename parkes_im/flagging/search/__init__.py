"""The search for RFI in one waterfall. Its loops are compiled, so that a small waterfall costs little."""
