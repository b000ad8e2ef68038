"""A bookshop with six races. Its tests pass, and fixes.diff mends it."""

import secrets
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from sqlalchemy import func, select, update
from sqlalchemy.orm import Session
from tables import (
    Book,
    Coupon,
    Customer,
    Login,
    PasswordReset,
    Purchase,
    Redemption,
    Review,
    engine,
)

app = FastAPI()
Text, Number = Annotated[str, Body(embed=True)], Annotated[int, Body(embed=True)]


def session():
    with Session(engine, expire_on_commit=False) as db:
        yield db


Db = Annotated[Session, Depends(session)]


def customer_id(db: Db, authorization: Annotated[str, Header()] = ""):
    token = authorization.removeprefix("Bearer ")
    return found(db.scalar(select(Login.customer_id).filter_by(token=token)), 401)


Me = Annotated[int, Depends(customer_id)]


def found(value, status=404):
    if value is None:
        raise HTTPException(status)
    return value


@app.post("/customers", status_code=201)
def sign_up(db: Db, email: Text):
    if db.scalar(select(Customer.id).filter_by(email=email)):
        raise HTTPException(409, "that address is taken")
    db.add(Customer(email=email))
    db.commit()
    return {"email": email}


@app.post("/logins", status_code=201)
def log_in(db: Db, email: Text):
    who = found(db.scalar(select(Customer.id).filter_by(email=email)), 401)
    db.add(login := Login(token=secrets.token_hex(16), customer_id=who))
    db.commit()
    return {"token": login.token}


@app.post("/password-resets", status_code=202)
def reset_password(db: Db, email: Text):
    who = found(db.scalar(select(Customer.id).filter_by(email=email)))
    if db.scalar(select(func.count()).where(PasswordReset.customer_id == who)) >= 3:
        raise HTTPException(429, "three resets are enough")
    db.add(PasswordReset(customer_id=who))
    db.commit()


@app.get("/credit")
def credit(db: Db, me: Me):
    return {"credit": db.get(Customer, me).credit}


@app.post("/credit")
def top_up(db: Db, me: Me, amount: Number):
    customer = db.get(Customer, me)
    customer.credit += amount
    db.commit()


@app.post("/coupons/{code}/redeem")
def redeem(db: Db, me: Me, code: str):
    coupon = found(db.scalar(select(Coupon).filter_by(code=code)))
    if coupon.is_used:
        raise HTTPException(409, "it has been used")
    coupon.is_used = True
    db.add(Redemption(coupon_id=coupon.id, customer_id=me))
    db.commit()


@app.get("/books")
def books(db: Db):
    rows = db.scalars(select(Book).order_by(Book.id))
    return [{"id": book.id, "title": book.title, "stock": book.stock} for book in rows]


@app.post("/books/{book}/reviews", status_code=201)
def review(db: Db, me: Me, book: int, stars: Number):
    if db.scalar(select(Review.id).filter_by(book_id=book, customer_id=me)):
        raise HTTPException(409, "you have reviewed it")
    db.add(Review(book_id=book, customer_id=me, stars=stars))
    db.commit()


@app.post("/purchases", status_code=201)
def buy(db: Db, me: Me, book: Number):
    take = update(Book).where(Book.id == book, Book.stock > 0).values(stock=Book.stock - 1)
    if not db.execute(take).rowcount:
        raise HTTPException(409, "it is sold out")
    db.add(purchase := Purchase(book_id=book, customer_id=me))
    db.commit()
    return {"id": purchase.id}


def own_purchase(db, me, number):
    query = select(Purchase).filter_by(id=number, customer_id=me)
    return found(db.scalar(query))


@app.post("/purchases/{number}/ship")
def ship(db: Db, me: Me, number: int):
    purchase = own_purchase(db, me, number)
    if purchase.is_refunded:
        raise HTTPException(409, "it has been refunded")
    purchase.is_shipped = True
    db.commit()


@app.post("/purchases/{number}/refund")
def refund(db: Db, me: Me, number: int):
    purchase = own_purchase(db, me, number)
    if purchase.is_shipped:
        raise HTTPException(409, "it has been shipped")
    purchase.is_refunded = True
    db.commit()
