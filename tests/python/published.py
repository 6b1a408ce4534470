"""Files from the Hugging Face hub. Only a hub that can't be reached is a reason to skip."""

import urllib.error
import urllib.request

import huggingface_hub
import pytest


def is_hub_reachable():
    try:
        urllib.request.urlopen(huggingface_hub.constants.ENDPOINT, timeout=20).close()
    except urllib.error.HTTPError:
        return True
    except OSError:
        return False
    return True


def fetch(name, files):
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=files)
    except huggingface_hub.errors.LocalEntryNotFoundError:
        if huggingface_hub.constants.HF_HUB_OFFLINE or not is_hub_reachable():
            pytest.skip(f"{name} isn't in the cache, and the Hugging Face hub can't be reached")
        raise
