"""Granite Speech 5 TurboCTC: a conformer with block attention and a CTC head."""

from earful.native.granite.model import Granite as load
from earful.native.granite.weights import convert

__all__ = ["convert", "load"]
