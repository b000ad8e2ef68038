"""Finding the traceback in a log, as several languages print one."""

import pytest

from deadheat.reports.tracebacks import gist_of, traceback_in

PYTHON = """Traceback (most recent call last):
  File "/shop/views.py", line 4, in buy
    order.save()
  File "/venv/site-packages/django/db/utils.py", line 9, in save
    raise error
IntegrityError: duplicate key
DETAIL:  Key (id)=(1) already exists."""
JAVA = """org.postgresql.util.PSQLException: duplicate key
\tat shop.Cart.buy(Cart.java:4)"""
NODE = """error: duplicate key
    at /shop/node_modules/pg/lib/client.js:545:17
    at async buy (/shop/app.js:4:3)"""
PHP = """PHP Fatal error:  Uncaught PDOException: duplicate key in /shop/index.php:4
Stack trace:
#0 /shop/index.php(4): PDO->exec()"""


@pytest.mark.parametrize("traceback", [PYTHON, JAVA, NODE, PHP])
def test_the_traceback_is_cut_from_the_lines_around_it(traceback):
    assert traceback_in(f"POST /buy 200\n\x1b[31m{traceback}\x1b[0m\nPOST /buy 500\n") == traceback
    message, *_, frame = gist_of(traceback)
    assert "duplicate key" in message and "shop" in frame and "4" in frame


def test_a_log_without_one_gives_nothing():
    assert traceback_in("POST /buy 500\n") == "" and gist_of("") == []
