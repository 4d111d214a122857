package model

import (
	"context"

	"github.com/gotpu/gotpu/tensorrt/model/internal/chat"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
)

// openChat reads a model's chat templates as its tokenizer loads. It fails only if it is interrupted.
func openChat(files *hub.Source) (*chat.Files, error) {
	return interruptibly(func(ctx context.Context) (*chat.Files, error) { return chat.Open(ctx, files), ctx.Err() })
}
