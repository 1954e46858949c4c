"""File input and output. Start at `reading`.

    formats → columns → tables, channel_selection → times → assembly → Series

`formats` parses any file into named columns, `tables` separates times from channels, and `times`
fits their uniform grid. `spectra` and `notches` read reference spectra and notch lists.
`converters` and `exports` convert from and to the objects of other libraries. `writing` saves a
series and `archive` a report, both through `atomic` and `locking`.
"""
