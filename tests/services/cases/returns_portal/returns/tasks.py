import anthropic
from celery import shared_task
from celery.utils.log import get_task_logger

from . import assistant
from .models import Claim

logger = get_task_logger(__name__)


@shared_task(bind=True, autoretry_for=(anthropic.APIConnectionError,), retry_backoff=True, max_retries=3)
def assess_claim(self, claim_id, notify=True):
    claim = Claim.objects.select_related("order__customer").get(pk=claim_id)
    logger.info("assessing %s, attempt %d", claim.reference, self.request.retries + 1)
    request = f"Order {claim.order.number} has a claim: {claim.title}. {claim.description}"
    claim.assessment = assistant.respond(claim.order.customer, [{"role": "user", "content": request}])
    claim.save()
    if notify:
        write_letter.delay(claim.pk)
    return {"claim": str(claim.reference)}


@shared_task(ignore_result=True)
def write_letter(claim_id):
    claim = Claim.objects.get(pk=claim_id)
    facts = f"Claim {claim.reference}, of {claim.opened_at:%d %B}: {claim.assessment}\nContact: {claim.contact_note}"
    claim.letter = assistant.complete("Write to the customer about our decision.", facts)
    claim.save(update_fields=["letter", "updated_at"])
