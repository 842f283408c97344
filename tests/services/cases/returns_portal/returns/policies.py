from functools import lru_cache

from .models import Policy


@lru_cache(maxsize=64)
def policy_text(topic):
    """Policies change only with a release."""
    return Policy.objects.get(topic=topic).text
