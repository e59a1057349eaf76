"""Puts the routes together."""

from fastapi import FastAPI

from stepwire_service.web.settings import WebSettings


def create_app(settings: WebSettings, address: str) -> FastAPI:
    return FastAPI(docs_url=None, redoc_url=None)
