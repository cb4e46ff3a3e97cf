"""Operations on single images that several stages share."""
