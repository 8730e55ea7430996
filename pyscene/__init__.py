"""Few-shot semantic segmentation: a few masks in, thousands out.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that reading a
dataset or asking the command line for help does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
