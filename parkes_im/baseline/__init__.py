"""The model of a waterfall that flagging, calibration and gridding share, and its measured noise."""
