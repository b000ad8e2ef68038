"""Two conversations on one LangGraph graph, which saves its checkpoints from background threads."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from psycopg_pool import ConnectionPool

from deadheat.stress import race


class State(TypedDict):
    messages: Annotated[list[str], operator.add]


builder = StateGraph(State)
builder.add_node("answer", lambda state: {"messages": [f"hello, {state['messages'][-1]}"]})
builder.add_edge(START, "answer")
graph = builder.compile()


def setup(url):
    graph.checkpointer = PostgresSaver(ConnectionPool(url, kwargs={"autocommit": True}, open=True))
    graph.checkpointer.setup()


def conversation(name):
    return {"configurable": {"thread_id": name}}


def talk(name, url):
    graph.invoke({"messages": [name]}, conversation(name))


def check():
    for name in ("ann", "bob"):
        assert graph.get_state(conversation(name)).values["messages"] == [name, f"hello, {name}"]


def test_separate_conversations_stay_separate():
    print(race(setup, partial(talk, "ann"), partial(talk, "bob"), check=check, preemptions=1))
    graph.checkpointer.conn.close(timeout=0)
