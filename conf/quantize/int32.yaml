# 31-bit weights with an exponent: every row takes the wider fallback.
precision: int32
