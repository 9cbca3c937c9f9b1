"""What the user asks for, checked before any data is read.

- `errors.py` has the errors that refuse a request, and phrases for their messages.
- `limits.py` has the stated limits.
- `times.py` parses lengths of time, windows and moments.
- `options.py` declares an option, and checks a value of each kind.
- `spec.py` has `Spec`, the request of `ci`, `compare` and `forecast`, with all of their options.
- `tuning.py` has the engine's thresholds, which a `Spec` carries.
- `file_options.py` has the options that say how to read a file.
- `query.py` has the request of `query`.
- `keywords.py` repeats the options as typed keywords, for editors and type checkers.

To add an option, declare it in `spec.py`, give it a line in `keywords.py`, and read it where it is needed.
"""
