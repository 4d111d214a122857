package inspector

// These handlers keep the Tensors view's pin. Comparing with it is a look, which /tensor answers.

import (
	"net/http"

	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// A pinAnswer has no Pin if no tensor is pinned.
type pinAnswer struct {
	Pin *tensorinfo.Pin `json:"pin,omitempty"`
}

func showPin(Session, *http.Request) (any, error) { return pinAnswer{Pin: tensorinfo.Pinned()}, nil }

func pinTensor(session Session, r *http.Request) (any, error) {
	_, running, _ := session.Activity()
	pin, err := tensorinfo.PinTensor(r.Context(), r.URL.Query().Get("name"), running)
	return pinAnswer{Pin: pin}, err
}

func unpin(Session, *http.Request) (any, error) {
	tensorinfo.Unpin()
	return pinAnswer{}, nil
}
