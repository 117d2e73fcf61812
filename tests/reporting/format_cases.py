"""Figures as they should be written. A case has the function in Python and in the page's script, and its arguments."""

CASES = [
    ("digits", "digits", [0.0018], "0.00180"),
    ("digits", "digits", [9.996], "10.0"),
    ("duration", "duration", [999], "999 ns"),
    ("duration", "duration", [999_600], "1.00 ms"),
    ("duration", "duration", [-41_040_000], "-41.0 ms"),
    ("duration", "duration", [1234e9], "1,234 s"),
    ("joules", "joules", [0.0914], "91.4 mJ"),
    ("joules", "joules", [2237], "2,237 J"),
    ("joules", "joules", [250_000], "250 kJ"),
    ("scaled", "scaled", [8_212_978_176, "B"], "8.21 GB"),
    ("percent", "percent", [0.034], "3.4%"),
    ("percent", "percent", [-0.034], "-3.4%"),
    ("percent", "percent", [0.61], "61%"),
    ("percent", "percent", [0.997], "99.7%"),
    ("plus_minus", "plusMinus", [100, 90, 118], "100 ns ±18%"),
    ("plus_minus", "plusMinus", [100, 100, 100], "100 ns ±1%"),
    ("plus_minus", "plusMinus", [100, 70, 395], "70 ns to 395 ns"),
    ("plus_minus", "plusMinus", [100, -20, 120], "up to 120 ns"),
]
