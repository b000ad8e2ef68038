import asyncio
import logging
from contextlib import asynccontextmanager
from typing import Annotated

from database import SessionLocal
from fastapi import Depends, FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from tables import Coupon, Redemption

logger = logging.getLogger(__name__)


def log_stock():
    with SessionLocal() as session:
        used_up = session.scalar(select(func.count()).where(Coupon.uses_left == 0))
        logger.info("%d coupons are used up", used_up)


async def watch_stock():
    while True:
        await asyncio.to_thread(log_stock)
        await asyncio.sleep(0.2)


@asynccontextmanager
async def lifespan(app: FastAPI):
    task = asyncio.create_task(watch_stock())
    yield
    task.cancel()


def get_session():
    with SessionLocal() as session:
        yield session


class Order(BaseModel):
    customer: str


app = FastAPI(lifespan=lifespan)


@app.post("/coupons/{code}/redeem", status_code=201)
def redeem(code: str, order: Order, session: Annotated[Session, Depends(get_session)]):
    coupon = session.get(Coupon, code)
    if coupon is None or coupon.uses_left < 1:
        raise HTTPException(409, "used up")
    coupon.uses_left -= 1
    redemption = Redemption(code=code, customer=order.customer)
    session.add(redemption)
    session.commit()
    return {"id": redemption.id, "at": redemption.created_at}
