import uuid
from datetime import datetime

from sqlalchemy import ForeignKey, func
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Coupon(Base):
    __tablename__ = "coupon"

    code: Mapped[str] = mapped_column(primary_key=True)
    uses_left: Mapped[int]


class Redemption(Base):
    __tablename__ = "redemption"

    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    code: Mapped[str] = mapped_column(ForeignKey("coupon.code"))
    customer: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
