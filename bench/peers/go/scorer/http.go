package main

import (
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"google.golang.org/grpc/codes"

	pb "lookalike.invalid/lookalike/lookalikepb"
	"lookalike.invalid/peers/internal/serving"
)

type matchBody struct {
	ID          string    `json:"id"`
	Distance    uint32    `json:"distance"`
	Payload     string    `json:"payload"`
	Identical   bool      `json:"identical"`
	Pending     bool      `json:"pending"`
	Differences [0]string `json:"differences"`
}

type responseBody struct {
	ID         string      `json:"id"`
	Hash       string      `json:"hash"`
	Quality    uint32      `json:"quality"`
	Verdict    string      `json:"verdict"`
	Matches    []matchBody `json:"matches"`
	Remembered bool        `json:"remembered"`
	Replayed   bool        `json:"replayed"`
}

type errorBody struct {
	Code    int32  `json:"code"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// exchange is the memory of one request.
type exchange struct {
	request pb.ScoreRequest
	reply   reply
	body    responseBody
	matches [defaultTopK]matchBody
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func setParameter(request *pb.ScoreRequest, name, value string) (ok bool) {
	switch name {
	case "id":
		request.Id = value
	case "collection":
		request.Collection = value
	case "hash":
		request.Picture = &pb.ScoreRequest_Hash{Hash: value}
	case "picture":
		return value == "thumbnail"
	case "top_k":
		number, err := strconv.ParseUint(value, 10, 32)
		request.TopK = uint32(number)
		return err == nil
	case "max_distance":
		number, err := strconv.ParseUint(value, 10, 32)
		request.Radius = &pb.ScoreRequest_MaxDistance{MaxDistance: uint32(number)}
		return err == nil
	default:
		return false
	}
	return true
}

func (e *exchange) readRequest(query url.Values, body []byte) *pb.Error {
	e.request.Reset()
	for name, values := range query {
		if len(values) > 1 || !setParameter(&e.request, name, values[0]) {
			return invalid("bad_field", "this server cannot take %q as %q", values, name)
		}
	}
	if len(body) > 0 || query.Has("picture") {
		if e.request.Picture != nil {
			return invalid("two_pictures", "there is both a body and a hash; send one")
		}
		e.request.Picture = &pb.ScoreRequest_Thumbnail{Thumbnail: body}
	}
	return nil
}

func (e *exchange) bodyOf(response *pb.ScoreResponse) *responseBody {
	e.body = responseBody{
		ID:      response.Id,
		Hash:    response.Hash,
		Quality: response.Quality,
		Verdict: pb.Verdict_name[int32(response.Verdict)],
		Matches: e.matches[:0],
	}
	for _, match := range response.Matches {
		e.body.Matches = append(e.body.Matches, matchBody{ID: match.Id, Distance: match.Distance})
	}
	return &e.body
}

func refuse(writer http.ResponseWriter, problem *pb.Error) {
	status := http.StatusUnprocessableEntity
	if codes.Code(problem.Code) == codes.NotFound {
		status = http.StatusNotFound
	}
	serving.WriteJSON(writer, status, errorBody{problem.Code, problem.Reason, problem.Message})
}

// serveHTTP takes a thumbnail as the body, or a hash in the query.
func (s *scorer) serveHTTP(writer http.ResponseWriter, request *http.Request) {
	serving.WithBody(writer, request, func(body []byte) {
		e := exchanges.Get().(*exchange)
		defer exchanges.Put(e)
		if problem := e.readRequest(request.URL.Query(), body); problem != nil {
			refuse(writer, problem)
		} else if response := s.answer(&e.request, &e.reply); response.Error != nil {
			refuse(writer, response.Error)
		} else {
			serving.WriteJSON(writer, http.StatusOK, e.bodyOf(response))
		}
	})
}
