"""The networks that can be generated. A kind is a class: its keys, and its cables."""
