from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from .models import Coupon, Redemption


@login_required
@require_POST
@transaction.atomic
def redeem(request, code):
    coupon = get_object_or_404(Coupon, code=code)
    if coupon.uses_left < 1:
        return JsonResponse({"error": "used up"}, status=409)
    coupon.uses_left -= 1
    coupon.save()
    redemption = Redemption.objects.create(coupon=coupon, user=request.user)
    return JsonResponse({"id": redemption.id, "at": redemption.created_at}, status=201)
