import pytest
from transformers import AutoTokenizer

from tests.rollout.real_model import MODEL


@pytest.fixture
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)
