import uuid

from django.conf import settings
from django.db import models


class Policy(models.Model):
    topic = models.SlugField(unique=True)
    text = models.TextField()


class Order(models.Model):
    number = models.CharField(max_length=20, unique=True)
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="orders")
    total = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=20, default="delivered")
    notice = models.TextField(blank=True)


class Claim(models.Model):
    reference = models.UUIDField(default=uuid.uuid4, unique=True)
    order = models.ForeignKey(Order, models.CASCADE)
    title = models.CharField(max_length=200)
    description = models.TextField()
    contact_note = models.CharField(max_length=200, blank=True)
    category = models.TextField(blank=True)
    assessment = models.TextField(blank=True)
    letter = models.TextField(blank=True)
    opened_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)


class ChatSummary(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="summaries")
    text = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)


class CarrierEvent(models.Model):
    event_id = models.CharField(max_length=64, unique=True)
    payload = models.JSONField()
    received_at = models.DateTimeField(auto_now_add=True)
