"""What a report says, as tables and text. Nothing here imports torch, so that `show` is fast.

storage, migration → tables → flags → summary → sentences → display
"""
