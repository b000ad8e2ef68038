def test_an_address_signs_up_once(client):
    assert client.post("/customers", json={"email": "bob@example.com"}).status_code == 201
    assert client.post("/customers", json={"email": "bob@example.com"}).status_code == 409


def test_a_stranger_has_no_credit(client):
    assert client.get("/credit").status_code == 401


def test_a_password_can_be_reset(client, ann):
    assert client.post("/password-resets", json={"email": "ann@example.com"}).status_code == 202


def test_credit_is_topped_up(client, ann):
    client.post("/credit", json={"amount": 5}, headers=ann)
    assert client.get("/credit", headers=ann).json() == {"credit": 5}


def test_a_coupon_is_good_once(client, ann):
    assert client.post("/coupons/SPRING/redeem", headers=ann).status_code == 200
    assert client.post("/coupons/SPRING/redeem", headers=ann).status_code == 409


def test_a_book_is_reviewed(client, ann):
    assert client.post("/books/1/reviews", json={"stars": 5}, headers=ann).status_code == 201


def test_buying_takes_from_the_stock(client, ann):
    assert client.post("/purchases", json={"book": 1}, headers=ann).status_code == 201
    assert client.get("/books").json() == [{"id": 1, "title": "Emma", "stock": 1}]


def test_what_is_shipped_is_not_refunded(client, ann):
    number = client.post("/purchases", json={"book": 1}, headers=ann).json()["id"]
    assert client.post(f"/purchases/{number}/ship", headers=ann).status_code == 200
    assert client.post(f"/purchases/{number}/refund", headers=ann).status_code == 409


def test_a_purchase_is_refunded(client, ann):
    number = client.post("/purchases", json={"book": 1}, headers=ann).json()["id"]
    assert client.post(f"/purchases/{number}/refund", headers=ann).status_code == 200
