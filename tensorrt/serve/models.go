package serve

import (
	"fmt"
	"net/http"
	"strings"
)

type modelObject struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	// MaxLength is not OpenAI's. It has the name that clients know from vLLM.
	MaxLength int `json:"max_model_len"`
}

func (s *server) modelObject() modelObject {
	return modelObject{ID: s.options.Name, Object: "model", Created: s.started.Unix(), OwnedBy: "gotpu", MaxLength: s.options.MaxLength}
}

func (s *server) unknownModel(name string) error {
	message := fmt.Sprintf("there is no model %.100q here; the server's is %q", name, s.options.Name)
	return &apiError{status: http.StatusNotFound, code: "model_not_found", param: "model", message: message}
}

func listModels(x *exchange) error {
	return x.answerJSON(http.StatusOK, map[string]any{"object": "list", "data": []modelObject{x.server.modelObject()}})
}

func showModel(x *exchange) error {
	if name := strings.TrimPrefix(x.r.URL.Path, "/v1/models/"); name != x.server.options.Name {
		return x.server.unknownModel(name)
	}
	return x.answerJSON(http.StatusOK, x.server.modelObject())
}

func showHealth(x *exchange) error {
	if x.server.isDraining() {
		return errStopping
	}
	return x.answerJSON(http.StatusOK, map[string]string{"status": "ok"})
}
