# TF Serving on a folder that `casmas publish` fills:
#   casmas publish --model=sick-classifier --serving_dir=serving
#   SERVING_DIR="$PWD/serving" docker compose --file examples/serving/compose.yaml up
services:
  serving:
    image: tensorflow/serving:2.21.0
    platform: linux/amd64
    # The image's own entry point would also name a single model.
    entrypoint: tensorflow_model_server
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --enable_batching
      - --batching_parameters_file=/models/batching.config
    # The server asks for no password, so only this machine may reach it.
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - type: bind
        source: ${SERVING_DIR:?Set SERVING_DIR to the absolute path of the serving folder}
        target: /models
        read_only: true
