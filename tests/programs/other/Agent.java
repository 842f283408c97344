import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Asks a model with one of the JDK's HTTP clients, and fetches a page with the other. Its URLs are in no variable. */
public class Agent {
  public static void main(String[] urls) throws Exception {
    var body = "{\"model\": \"gpt-4o-mini\", \"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}";
    var request = HttpRequest.newBuilder(URI.create(urls[0] + "/v1/chat/completions"))
        .header("Content-Type", "application/json")
        .POST(HttpRequest.BodyPublishers.ofString(body));
    System.out.println(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
    URI.create(urls[1] + "/random").toURL().openStream().transferTo(System.out);
  }
}
