"""The tests call the shop in process, or with BASE_URL set, the one that is running there."""

import os

import httpx
import pytest
from fastapi.testclient import TestClient
from main import app
from sqlalchemy.orm import Session
from tables import Book, Coupon, Table, engine


@pytest.fixture(scope="session")
def client():
    Table.metadata.create_all(engine)
    url = os.environ.get("BASE_URL")
    with httpx.Client(base_url=url) if url else TestClient(app) as client:
        yield client


@pytest.fixture(autouse=True)
def stocked(client):
    with Session(engine) as db, db.begin():
        for table in reversed(Table.metadata.sorted_tables):
            db.execute(table.delete())
        db.add_all([Book(id=1, title="Emma", stock=2), Coupon(code="SPRING")])


@pytest.fixture
def ann(client):
    """The headers of a customer who has logged in."""
    client.post("/customers", json={"email": "ann@example.com"})
    token = client.post("/logins", json={"email": "ann@example.com"}).json()["token"]
    return {"Authorization": f"Bearer {token}"}
