# 8-bit weights.
precision: int8
