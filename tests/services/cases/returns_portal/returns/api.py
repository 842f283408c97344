"""What other systems call: the mobile app, and the carrier."""

import hashlib
import hmac
import json
import time
from functools import wraps

import jwt
from django.conf import settings
from django.contrib.auth.models import User
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from . import assistant, tasks
from .models import CarrierEvent, Claim, Order

signing_keys = jwt.PyJWKClient(f"{settings.OIDC_ISSUER}/.well-known/jwks.json", lifespan=3600)


def requires_scope(scope):
    def decorate(view):
        @wraps(view)
        def authenticated(request):
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            try:
                key = signing_keys.get_signing_key_from_jwt(token).key
                claims = jwt.decode(token, key, ["RS256"], audience=settings.OIDC_AUDIENCE, issuer=settings.OIDC_ISSUER)
            except jwt.PyJWTError:
                return JsonResponse({"error": "invalid_token"}, status=401)
            if scope not in claims.get("scope", "").split():
                return JsonResponse({"error": "insufficient_scope"}, status=403)
            request.user = get_object_or_404(User, username=claims["sub"], is_active=True)
            return view(request)

        return authenticated

    return decorate


@csrf_exempt
@require_POST
@requires_scope("returns:write")
def assist(request):
    messages = [{"role": "user", "content": json.loads(request.body)["message"]}]
    return JsonResponse({"answer": assistant.respond(request.user, messages)})


def is_from_carrier(request):
    try:
        fields = dict(part.split("=", 1) for part in request.headers["Carrier-Signature"].split(","))
        sent_at, signature = int(fields["t"]), fields["v1"]
    except (KeyError, ValueError):
        return False
    signed = f"{sent_at}.".encode() + request.body
    expected = hmac.new(settings.CARRIER_WEBHOOK_SECRET.encode(), signed, hashlib.sha256).hexdigest()
    return hmac.compare_digest(expected, signature) and abs(time.time() - sent_at) <= settings.WEBHOOK_TOLERANCE_SECONDS


@csrf_exempt
@require_POST
def carrier_webhook(request):
    if not is_from_carrier(request):
        return JsonResponse({"error": "bad signature"}, status=400)
    event = json.loads(request.body)
    _, is_new = CarrierEvent.objects.get_or_create(event_id=event["id"], defaults={"payload": event})
    if not is_new:
        return JsonResponse({"status": "duplicate"})
    order = get_object_or_404(Order, number=event["order"])
    if event["type"] == "parcel.lost":
        lost = Claim.objects.create(order=order, title="Lost by the carrier", description=event["detail"])
        tasks.assess_claim.delay(lost.pk, notify=False)
    else:
        order.notice = assistant.complete("Tell the customer about this delay.", event["detail"])
        order.save(update_fields=["notice"])
    return JsonResponse({"status": "ok"})
