from pydantic import RedisDsn, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WORKER_", env_file=".env")

    redis_url: RedisDsn
    shop_url: str
    api_key: SecretStr
    refund_limit: float = 50
