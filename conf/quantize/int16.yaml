precision: int16
