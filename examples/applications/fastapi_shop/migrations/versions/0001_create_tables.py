import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade():
    op.create_table(
        "coupon",
        sa.Column("code", sa.String, primary_key=True),
        sa.Column("uses_left", sa.Integer, nullable=False),
    )
    op.create_table(
        "redemption",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("code", sa.String, sa.ForeignKey("coupon.code"), nullable=False),
        sa.Column("customer", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, server_default=sa.func.now(), nullable=False),
    )


def downgrade():
    op.drop_table("redemption")
    op.drop_table("coupon")
