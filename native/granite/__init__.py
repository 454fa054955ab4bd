"""Granite Speech 5 TurboCTC: a conformer with block attention and a CTC head."""

from earful.native.family import Family
from earful.native.granite.config import Config, read_config
from earful.native.granite.model import Granite
from earful.native.granite.weights import tensors

FAMILY = Family(config=Config, read_config=read_config, tensors=tensors, model=Granite)
