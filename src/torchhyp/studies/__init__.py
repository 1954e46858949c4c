"""Validation studies: many realisations, in chunks, resumable, on one machine or several."""
