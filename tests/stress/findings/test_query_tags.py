"""Source lines from the comments that frameworks add to their SQL."""

import pytest

from deadheat.stress.findings.query_tags import without_tags


@pytest.mark.parametrize(
    ("comment", "source"),
    [
        ("application:Shop,line:/app/cart.rb:12:in `add'", "app/cart.rb:12"),
        ("action='create',source_location='app%2Fcart.rb%3A12%3Ain+%60add%27'", "app/cart.rb:12"),
        ("source_location:app/cart.rb:12:in 'Cart#add'", "app/cart.rb:12"),
        ("controller='checkout',route='cart%2F'", "checkout"),
        ("traceparent='00-5bd66ef5-01'", ""),
    ],
)
def test_a_tag_gives_the_source_and_is_left_out(comment, source):
    assert without_tags(f"select 1 /*{comment}*/;") == ("select 1;", source)


@pytest.mark.parametrize(
    "sql", ["select '/*action:a*/'", "select /*+ SeqScan(t) */ 1 /* to: do */"]
)
def test_strings_and_other_comments_stay(sql):
    assert without_tags(sql) == (sql, "")
