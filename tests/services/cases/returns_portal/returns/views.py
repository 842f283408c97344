import json

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import Http404, HttpResponse, JsonResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from . import assistant, chats, tasks
from .models import Claim, Policy
from .policies import policy_text


class ClaimForm(forms.ModelForm):
    class Meta:
        model = Claim
        fields = ("title", "description", "contact_note")


def help_page(request, topic):
    try:
        context = {"policy": policy_text(topic)}
    except Policy.DoesNotExist:
        raise Http404 from None
    if request.method == "POST":
        task = f"Answer from this policy alone: {context['policy']}"
        context["answer"] = assistant.complete(task, request.POST["question"])
    return render(request, "returns/help.html", context)


@login_required
def orders(request):
    context = {"orders": request.user.orders.order_by("number"), "summaries": request.user.summaries.order_by("pk")}
    return render(request, "returns/orders.html", context)


def chat_with_new_message(request):
    history = chats.messages_of(request.session)
    history.append({"role": "user", "content": json.loads(request.body)["message"]})
    return history


@login_required
@require_POST
def chat(request):
    history = chat_with_new_message(request)
    return JsonResponse({"answer": assistant.respond(request.user, history), "messages": len(history)})


@login_required
@require_POST
def chat_stream(request):
    pieces = assistant.respond_in_pieces(request.user, chat_with_new_message(request))
    events = (f"data: {json.dumps({'text': piece})}\n\n" for piece in pieces)
    return StreamingHttpResponse(events, content_type="text/event-stream")


@login_required
@require_POST
def end_chat(request):
    chats.close(request.session, request.user, json.loads(request.body).get("comment", ""))
    return HttpResponse(status=204)


@login_required
@require_POST
def open_claim(request):
    order = get_object_or_404(request.user.orders, number=request.POST.get("order"))
    form = ClaimForm(request.POST, instance=Claim(order=order))
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    form.instance.category = assistant.complete("Name this claim's category.", form.cleaned_data["title"])
    with transaction.atomic():
        saved = form.save()
        tasks.assess_claim.delay_on_commit(saved.pk)
    messages.success(request, f"We have your claim. Its reference is {saved.reference}.")
    return redirect("claim", pk=saved.pk)


@login_required
def claim(request, pk):
    found = get_object_or_404(Claim, pk=pk, order__customer=request.user)
    return render(request, "returns/claim.html", {"claim": found})
