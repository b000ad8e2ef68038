import os

from sqlalchemy import ForeignKey, String, UniqueConstraint, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

url = os.environ.get("DATABASE_URL", "sqlite:///shop.db")
engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://"))


class Table(DeclarativeBase):
    type_annotation_map = {str: String(200)}
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Customer(Table):
    __tablename__ = "customer"
    email: Mapped[str]
    credit: Mapped[int] = mapped_column(default=0)


class Login(Table):
    __tablename__ = "login"
    token: Mapped[str]
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))


class PasswordReset(Table):
    __tablename__ = "password_reset"
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))


class Book(Table):
    __tablename__ = "book"
    title: Mapped[str]
    stock: Mapped[int]


class Review(Table):
    __tablename__ = "review"
    __table_args__ = (UniqueConstraint("book_id", "customer_id"),)
    book_id: Mapped[int] = mapped_column(ForeignKey("book.id"))
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))
    stars: Mapped[int]


class Coupon(Table):
    __tablename__ = "coupon"
    code: Mapped[str]
    is_used: Mapped[bool] = mapped_column(default=False)


class Redemption(Table):
    __tablename__ = "redemption"
    coupon_id: Mapped[int] = mapped_column(ForeignKey("coupon.id"))
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))


class Purchase(Table):
    __tablename__ = "purchase"
    book_id: Mapped[int] = mapped_column(ForeignKey("book.id"))
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))
    is_shipped: Mapped[bool] = mapped_column(default=False)
    is_refunded: Mapped[bool] = mapped_column(default=False)


if __name__ == "__main__":
    Table.metadata.create_all(engine)
