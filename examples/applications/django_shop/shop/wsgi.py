import os
import threading

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
application = get_wsgi_application()

from coupons.stock import watch_stock  # noqa: E402 - models need the application to be set up

threading.Thread(target=watch_stock, daemon=True).start()
