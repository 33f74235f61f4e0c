# The first precision that agrees with the trained model on 99.9% of every class.
precision: auto
