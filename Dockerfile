FROM python:3.14-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[cluster]" \
    && rm -r /source \
    && useradd --system --create-home nearkin \
    && install -d -o nearkin -m 700 /data

USER nearkin
ENV NEARKIN_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["nearkin", "serve", "--host", "0.0.0.0"]
