package serve

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/servelog"
)

// An apiError is an answer in the form of OpenAI's errors. Its message may quote the request, so it is not logged.
type apiError struct {
	status  int
	code    string
	param   string
	message string
}

func (e *apiError) Error() string { return e.message }

var (
	errClientLeft = &apiError{status: servelog.StatusClientLeft, code: "client_left", message: "the client has left"}
	errStopping   = &apiError{status: http.StatusServiceUnavailable, code: "shutting_down", message: "the server is shutting down"}
)

func invalid(param, format string, args ...any) *apiError {
	return &apiError{status: http.StatusBadRequest, code: "invalid_value", param: param, message: fmt.Sprintf(format, args...)}
}

func tooLarge(code, param, format string, args ...any) *apiError {
	return &apiError{status: http.StatusRequestEntityTooLarge, code: code, param: param, message: fmt.Sprintf(format, args...)}
}

func overloaded(format string, args ...any) *apiError {
	return &apiError{status: http.StatusTooManyRequests, code: "rate_limit_exceeded", message: fmt.Sprintf(format, args...) + "; try again shortly"}
}

func forbidden(code, message string) *apiError {
	return &apiError{status: http.StatusForbidden, code: code, message: message}
}

// asAPIError takes any other error for the server's own fault. Its text, which may name files, is left to the log.
func asAPIError(err error) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	return &apiError{status: http.StatusInternalServerError, code: "internal_error", message: "the model failed on this request; the server's log has the cause"}
}

// recoverInto is deferred. It turns a panic into an error, so that one request cannot end the process.
func recoverInto(err *error) {
	switch p := recover().(type) {
	case nil:
	case *dispatch.Error:
		*err = p
	default:
		*err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
	}
}

// blame runs f, and returns the failure of the op that it calls as a parameter's fault, without the line of gotpu's caller.
func blame(param, op string, f func()) error { return blamed(param, op, dispatch.Try(f)) }

func blamed(param, op string, err error) error {
	if err == nil {
		return nil
	}
	if _, cause, found := strings.Cut(err.Error(), op+": "); found {
		return invalid(param, "%s: %s", param, cause)
	}
	return err
}

type errorBody struct {
	Error errorObject `json:"error"`
}

type errorObject struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (e *apiError) body() errorBody {
	kind := "invalid_request_error"
	switch {
	case e.status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case e.status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return errorBody{Error: errorObject{Message: e.message, Type: kind, Param: orNull(e.param), Code: e.code}}
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
