import logging
import time

from .models import Coupon

logger = logging.getLogger(__name__)


def watch_stock():
    while True:
        logger.info("%d coupons are used up", Coupon.objects.filter(uses_left=0).count())
        time.sleep(0.2)
