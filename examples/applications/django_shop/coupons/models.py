from django.conf import settings
from django.db import models


class Coupon(models.Model):
    code = models.CharField(max_length=20, primary_key=True)
    uses_left = models.IntegerField()


class Redemption(models.Model):
    coupon = models.ForeignKey(Coupon, on_delete=models.CASCADE)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    created_at = models.DateTimeField(auto_now_add=True)
