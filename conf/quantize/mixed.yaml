# 16-bit weights, with the wider fallback for rows whose scores are close to a tie.
precision: mixed
