"""Takes a whole query apart: what happens within a unit, what is summed up across units, and what is done above that.

`plans` is the way in. Whatever the other files cannot prove to be one of those, or fixed, they refuse.
"""
