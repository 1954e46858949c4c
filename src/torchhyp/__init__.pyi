from .special import log_kve as log_kve
