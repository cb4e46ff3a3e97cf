"""Better logits from pretrained networks: DINOv2 says what is an object, and SAM where its outline lies."""
