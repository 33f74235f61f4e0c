# 16-bit weights.
precision: int16
